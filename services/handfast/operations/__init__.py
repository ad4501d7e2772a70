"""What users can ask for. `handfast.api`, the commands and the console all call these."""
