/* Where ONNX Runtime's library and Qualcomm's are. */
#pragma once

#include "backends/kit/tools.h"

#define REQUIREMENT "rushlight[qnn]"

typedef struct VendorFiles {
    Path onnxruntime, provider, htp;
    Path folder; /* of the last two */
} VendorFiles;

/* In the folder that RUSHLIGHT_QNN_LIBRARIES names, beside the plug-in, or else in a Python's
 * packages. */
Status vendor_files_find(VendorFiles *files);
