"""How much the benchmark reads and writes, in tokens."""

SLOTS = 4096
WINDOW = 512  # a prompt, and a piece of text to calibrate or to judge on
LONG = 3072
CALIBRATION_WINDOWS, JUDGED_WINDOWS = 8, 4
CONVERSATIONS, CONVERSATION_SLOTS = 4, 640
TEXTS = "same", "other"  # their kind, beside that of the calibration text
