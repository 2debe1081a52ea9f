"""The accelerator's register table."""

from ..bus import Access, Field, Register, RegisterTable, control_table
from .config import DlaConfig
from .isa import VERSION, fingerprint
from .profiler import CAUSES, LOG_LAYERS, LOG_STRIDE

_CAUSE_DOCS = {
    "computing": "in which the PE array worked",
    "program": "spent waiting for an instruction",
    "filters": "spent waiting for weights, coefficients or a table",
    "input": "spent waiting for activations",
    "output": "spent waiting for results to be written",
    "pipeline": "between instructions and layers, and after short windows",
}

_ERRORS = (
    Field("bus", "Memory answered with an error"),
    Field("not_a_program", "The memory at `base` holds no program"),
    Field("wrong_config", "The program was compiled for another configuration"),
    Field("out_of_bounds", "The program reached outside `size`"),
    Field("damaged_program", "The program stopped making progress, or outran its own budget"),
)


def register_table(config: DlaConfig) -> RegisterTable:
    read, write = Access.READ, Access.READ_WRITE
    index_bits = (LOG_LAYERS * LOG_STRIDE - 1).bit_length()
    own = [
        Register(0x40, "base", write, "Byte address of the program's memory, aligned to a bus word"),
        Register(0x44, "size", write, "Bytes from `base` that the core may read and write"),
        Register(0x48, "saturated", read, "Output values of all layers that saturated"),
        Register(0x4C, "instruction_set", read, "Version of the instruction set", init=VERSION),
        Register(0x50, "log_first", write, "The first layer to log", width=24),
        Register(0x54, "log_index", write, "8 x (layer - `log_first`) + counter number", width=index_bits),
        Register(0x5C, "reuse_weights", write, "Do not load weights that the last job left on chip", width=1),
        *(
            Register(0x60 + 4 * at, f"cycles_{cause}", read, f"Counter {at}: cycles {_CAUSE_DOCS[cause]}")
            for at, cause in enumerate(CAUSES)
        ),
        Register(0x78, "log_spent", read, "What that counter gained in that layer, but for the job's last"),
        Register(0x80, "tensors", write, "Bytes from `base` at which the tensors begin"),
        Register(
            0x84, "tensors_shift", write, "Moves the tensors by so many bytes, to those of another batch"
        ),
    ]
    return control_table(identity=b"KDLA", fingerprint=fingerprint(config), errors=_ERRORS, registers=own)
