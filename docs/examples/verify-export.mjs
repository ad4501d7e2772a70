// Checks a whole export's signatures, chain and closing checkpoint. It does not apply the rules.
// Usage: node verify-export.mjs LOG.jsonl trust.json
import { createHash, createPublicKey, verify } from "node:crypto";
import { createReadStream, readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const [log, trustFile] = process.argv.slice(2);
const { keys } = JSON.parse(readFileSync(trustFile, "utf8"));
const retired = new Set();
let number = 0, seq = 0, chain = "0".repeat(64), receipts = 0, closed = false;

function need(holds, problem) {
  if (holds) return;
  console.log(`line ${number}: ${problem}`);
  process.exit(1);
}

function isSigned(keyId, type, payload, signature) {
  if (!Object.hasOwn(keys, keyId) || retired.has(keyId)) return false;
  const x = Buffer.from(keys[keyId].public_key, "base64").toString("base64url");
  const key = createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } });
  const message = Buffer.concat([Buffer.from(`DSSEv1 ${type.length} ${type} ${payload.length} `), payload]);
  return verify(null, message, key, Buffer.from(signature, "base64"));
}

for await (const text of createInterface({ input: createReadStream(log), crlfDelay: Infinity })) {
  number += 1;
  if (!text.trim()) continue;
  const line = JSON.parse(text.trim());
  if (number === 1) {
    need(line.schema_version === "handfast.export/v1" && Object.keys(line).length === 1, "not a whole export");
    continue;
  }
  need(!closed, "a line after the closing checkpoint");
  need(line.event, "not an event");

  // The signed bytes are the text of the last member, so nothing has to be serialised again.
  const bytes = Buffer.from(text.trimEnd().slice(text.indexOf(',"event":') + 9, -1));
  need(isSigned(line.key_id, "application/cloudevents+json", bytes, line.signature), "bad signature");
  const { subject, data } = JSON.parse(bytes);
  need(subject === line.subject, "signed for another slot");
  const slot = subject.split(".")[2], { role } = keys[line.key_id];

  if (slot === "retirement" && role === "operator") retired.add(data.key_id);
  if (slot === "receipt") {
    const { payloadType, payload, signatures: [{ sig }] } = data.receipt;
    need(role === "receipt" && isSigned(line.key_id, payloadType, Buffer.from(payload, "base64"), sig), "bad receipt");
    receipts += 1;
  }
  if (line.checkpoint) {
    need(role === "receipt" && subject.startsWith("hf._.checkpoint._._=export-"), "not a closing checkpoint");
    need(data.through === seq && data.chain === chain, "the checkpoint covers other entries");
    closed = true;
  } else {
    need(line.seq === ++seq, "out of sequence");
    const head = [chain, seq, line.subject, line.key_id, line.signature, ""].join("\n");
    chain = createHash("sha256").update(head).update(bytes).digest("hex");
  }
}
need(closed, "no closing checkpoint");
console.log(`${seq} entries and ${receipts} receipts are signed, and the checkpoint covers them: ${chain}`);
