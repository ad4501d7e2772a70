"""Names that must read as they were typed, and ones that must not."""

# ruff: noqa: RUF001

NAMES = [
    "نور عبد الله",
    "علی\u200cرضا حسن\u200cزاده",
    "श्री लक्ष्\u200dमी नारायण",
    "王小明",
    "\U0001f469\U0001f3fd\u200d⚕\ufe0f Care",
]
DISGUISED = {"Kim\u202e001": "Kim\\u202e001", "K\u200dim": "K\\u200dim"}
