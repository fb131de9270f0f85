/* Prints, from one version's own headers, what src/unwind/python/layout.rs must say of it. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define AT(type, member) printf("%zu ", offsetof(type, member))
#define NUMBER(value) printf("%zu ", (size_t)(value))
#define LINE(name) printf("\n%s ", name)

int main(void)
{
    const size_t header = sizeof(PyObject) - 16;
    printf("%d %d", PY_VERSION_HEX, header > 0);
    LINE("header"), NUMBER(header);
    LINE("objects");
    NUMBER(offsetof(PyObject, ob_type) - header), NUMBER(offsetof(PyVarObject, ob_size) - header);
    NUMBER(offsetof(PyASCIIObject, length) - header), NUMBER(offsetof(PyTypeObject, tp_name) - header);
    NUMBER(offsetof(PyBytesObject, ob_sval) - header), NUMBER(offsetof(PyASCIIObject, state) - header);
    AT(PyThreadState, next);

    LINE("lists");
#if PY_MINOR_VERSION >= 13
    AT(_PyRuntimeState, debug_offsets.runtime_state.interpreters_head);
    AT(_PyRuntimeState, debug_offsets.interpreter_state.next);
    AT(_PyRuntimeState, debug_offsets.interpreter_state.threads_head);
#elif PY_MINOR_VERSION >= 11
    AT(_PyRuntimeState, interpreters.head), AT(PyInterpreterState, next), AT(PyInterpreterState, threads.head);
#else
    AT(_PyRuntimeState, interpreters.head), AT(PyInterpreterState, next), AT(PyInterpreterState, tstate_head);
#endif

    LINE("thread"), AT(PyThreadState, thread_id);
#if PY_MINOR_VERSION >= 13
    AT(PyThreadState, native_thread_id), AT(PyThreadState, current_frame);
#elif PY_MINOR_VERSION >= 11
    AT(PyThreadState, native_thread_id), AT(PyThreadState, cframe);
    LINE("c_frame"), AT(_PyCFrame, current_frame), AT(_PyCFrame, previous);
#else
    NUMBER(0), AT(PyThreadState, frame);
#endif

    LINE("frame");
#if PY_MINOR_VERSION >= 11
    AT(_PyInterpreterFrame, previous);
#if PY_MINOR_VERSION >= 13
    AT(_PyInterpreterFrame, f_executable), AT(_PyInterpreterFrame, instr_ptr);
#else
    AT(_PyInterpreterFrame, f_code), AT(_PyInterpreterFrame, prev_instr);
#endif
    AT(_PyInterpreterFrame, owner);
    LINE("owners"), NUMBER(FRAME_OWNED_BY_GENERATOR), NUMBER(FRAME_OWNED_BY_FRAME_OBJECT + 1);
    LINE("bytecode"), AT(PyCodeObject, _co_firsttraceable), AT(PyCodeObject, co_code_adaptive);
    LINE("code"), AT(PyCodeObject, co_qualname);
#else
    AT(PyFrameObject, f_back), AT(PyFrameObject, f_code), AT(PyFrameObject, f_lasti), NUMBER(0);
    LINE("code"), AT(PyCodeObject, co_name);
#endif
    AT(PyCodeObject, co_filename);
#if PY_MINOR_VERSION >= 10
    AT(PyCodeObject, co_linetable);
#else
    AT(PyCodeObject, co_lnotab);
#endif
    AT(PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    LINE("copies"), AT(PyCodeObject, co_tlbc), AT(_PyInterpreterFrame, tlbc_index);
#endif

    PyASCIIObject text = {.state = {.kind = 1}};
    unsigned state;
    memcpy(&state, &text.state, sizeof state);
    LINE("text"), NUMBER(sizeof(PyASCIIObject)), NUMBER(sizeof(PyCompactUnicodeObject)), NUMBER(__builtin_ctz(state));
    puts("");
}
