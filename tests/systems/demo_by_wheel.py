"""Compiles, quantizes, saves and runs the demo's model, whose folder is the argument."""

import sys

import numpy

import rushlight

pixels = numpy.load(f"{sys.argv[1]}/digits.npy")
for options in {}, {"quantize": "int8", "calibration": [pixels]}:
    rushlight.compile(f"{sys.argv[1]}/digits.pt2", **options).save("digits.rush")
    assert rushlight.load("digits.rush")(pixels)["digit"].tolist() == list(range(10))
