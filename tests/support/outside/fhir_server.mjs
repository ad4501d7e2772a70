// Medplum's FHIR router and in-memory repository behind HTTP. It prints its port.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { getStatus, indexSearchParameterBundle, indexStructureDefinitionBundle } from "@medplum/core";
import { readJson } from "@medplum/definitions";
import { FhirRouter, MemoryRepository } from "@medplum/fhir-router";

indexStructureDefinitionBundle(readJson("fhir/r4/profiles-types.json"));
indexStructureDefinitionBundle(readJson("fhir/r4/profiles-resources.json"));
indexSearchParameterBundle(readJson("fhir/r4/search-parameters.json"));
const router = new FhirRouter();
const repository = new MemoryRepository();

const server = createServer(async (request, response) => {
  const sent = await text(request);
  const { method, url, headers } = request;
  const body = sent ? JSON.parse(sent) : undefined;
  const [outcome, resource] = await router.handleRequest(
    { method, url, headers, body, pathname: "", params: {}, query: {} },
    repository,
  );
  response.writeHead(getStatus(outcome), { "Content-Type": "application/fhir+json" });
  response.end(JSON.stringify(resource ?? outcome));
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
