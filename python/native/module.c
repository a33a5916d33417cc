/* The extension's entry point. */
#include "native.h"

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "rushlight._native"};
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, program_functions) < 0 ||
                   PyModule_AddFunctions(module, context_functions) < 0 ||
                   PyModule_AddFunctions(module, task_functions) < 0 ||
                   PyModule_AddStringConstant(module, "version", rush_version()) < 0))
        Py_CLEAR(module);
    return module;
}
