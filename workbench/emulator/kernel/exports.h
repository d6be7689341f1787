// This follows each emulated source, and is all that machine.py reads of its library.
extern "C" {

extern const char __ehdr_start[], _end[];
static __shared__ char workbench_anchor;

const char* workbench_extent[] = {__ehdr_start, _end};
__attribute__((no_sanitize_thread)) char* workbench_anchor_address() { return &workbench_anchor; }
workbench::Export workbench_exports[] = {WORKBENCH_EXPORTS{}};

}
