"""Unpacks ONNX Runtime's C header, which its wheels lack, into the given folder."""

import asyncio
import sys

import rattler


async def fetch(folder: str) -> None:
    # Later libraries serve this version of the API.
    records = await rattler.solve(
        ["conda-forge"],
        ["onnxruntime-cpp ==1.24.2 *_cpu"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    wanted = [record for record in records if record.name.normalized == "onnxruntime-cpp"]
    await rattler.install(wanted, folder, show_progress=False)


asyncio.run(fetch(sys.argv[1]))
