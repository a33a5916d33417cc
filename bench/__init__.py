"""Benchmarks against other runtimes, and the model zoo."""

import os
import sys

# The peers must not report on their use. OpenVINO and NNCF go without a module that is missing.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["YOLO_OFFLINE"] = "1"  # Ultralytics then sends no events and looks up no hosts
os.environ["YOLO_AUTOINSTALL"] = "0"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
