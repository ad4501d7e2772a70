"""The receipt service: signs receipts and checkpoints, and reports what is wrong or overdue."""
