"""A core as an IP-XACT component, in the edition of 2009, which Vivado's catalogue reads."""

from collections.abc import Mapping
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from kiwicha.hw.bus import Access, Register, RegisterTable
from kiwicha.hw.bus.axi import ADDRESS_BITS

from .interfaces import BURSTS_IN_FLIGHT, Generated, Interface, clock_parameters, interfaces
from .verilog import Verilog

_NAMESPACES = {
    "xmlns:spirit": "http://www.spiritconsortium.org/XMLSchema/SPIRIT/1685-2009",
    "xmlns:xilinx": "http://www.xilinx.com",
}
_XILINX_BUSES = {
    "clock": ("signal", "clock"),
    "reset": ("signal", "reset"),
    "interrupt": ("signal", "interrupt"),
    "axi4lite": ("interface", "aximm"),
    "axi4": ("interface", "aximm"),
    "axi4stream": ("interface", "axis"),
}
_VIEWS = {"xilinx_anylanguagesynthesis": "synthesis", "xilinx_anylanguagebehavioralsimulation": "simulation"}
_ACCESS = {Access.READ: "read-only", Access.PULSE: "write-only"}


def _add(parent: Element, tag: str, text: object = None, /, **attributes: str) -> Element:
    child = ElementTree.SubElement(parent, f"spirit:{tag}", {f"spirit:{k}": v for k, v in attributes.items()})
    child.text = None if text is None else str(text)
    return child


def _record(parent: Element, tag: str, /, **children: object) -> Element:
    """An element whose first children are plain texts. The schema fixes their order."""
    element = _add(parent, tag)
    for name, text in children.items():
        _add(element, name, text)
    return element


def _parameters(core: Generated, interface: Interface, among: list[Interface]) -> Mapping[str, object]:
    if interface.kind == "clock":
        return clock_parameters(interface, among)
    return {
        "reset": {"POLARITY": "ACTIVE_LOW"},
        "interrupt": {"SENSITIVITY": "LEVEL_HIGH"},
        "axi4lite": {"PROTOCOL": "AXI4LITE"},
        "axi4": {
            "PROTOCOL": "AXI4",
            "SUPPORTS_NARROW_BURST": 0,
            "MAX_BURST_LENGTH": getattr(core.config, "max_burst", 256),
            "NUM_READ_OUTSTANDING": BURSTS_IN_FLIGHT,
            "NUM_WRITE_OUTSTANDING": BURSTS_IN_FLIGHT,
        },
    }.get(interface.kind, {})


def _bus_interface(parent: Element, interface: Interface, values: Mapping[str, object]) -> None:
    element = _record(parent, "busInterface", name=interface.name)
    library, bus = _XILINX_BUSES[interface.kind]
    _add(element, "busType", vendor="xilinx.com", library=library, name=bus, version="1.0")
    _add(element, "abstractionType", vendor="xilinx.com", library=library, name=f"{bus}_rtl", version="1.0")
    side = _add(element, "master" if interface.is_manager else "slave")
    if interface.kind == "axi4lite":
        _add(side, "memoryMapRef", memoryMapRef=interface.name)
    elif interface.kind == "axi4":
        _add(side, "addressSpaceRef", addressSpaceRef=interface.name)
    maps = _add(element, "portMaps")
    for role, port in interface.ports.items():
        pair = _add(maps, "portMap")
        _record(pair, "logicalPort", name=role.upper())
        _record(pair, "physicalPort", name=port)
    if values:
        parameters = _add(element, "parameters")
        for name, value in values.items():
            identifier = f"BUSIFPARAM_VALUE.{interface.name.upper()}.{name}"
            _add(_record(parameters, "parameter", name=name), "value", value, id=identifier)


def _register(block: Element, register: Register) -> None:
    access = _ACCESS.get(register.access, "read-write")
    facts = {"description": register.doc, "addressOffset": hex(register.offset), "size": 32, "access": access}
    element = _record(block, "register", name=register.name, **facts)
    _record(element, "reset", value=hex(register.init))
    offset = 0
    for field in register.fields:
        facts = {"description": field.doc, "bitOffset": offset, "bitWidth": field.width, "access": access}
        described = _record(element, "field", name=field.name, **facts)
        if register.access is Access.STICKY:
            _add(described, "modifiedWriteValue", "oneToClear")
        offset += field.width


def _memory_map(component: Element, registers: RegisterTable) -> None:
    memory_map = _record(_add(component, "memoryMaps"), "memoryMap", name="s_axil")
    span = {"baseAddress": 0, "range": 1 << registers.address_bits, "width": 32, "usage": "register"}
    block = _record(memory_map, "addressBlock", name="registers", **span)
    for register in registers:
        _register(block, register)


def _model(component: Element, design: Verilog) -> None:
    model = _add(component, "model")
    views = _add(model, "views")
    for name, purpose in _VIEWS.items():
        facts = {
            "envIdentifier": f":vivado.xilinx.com:{purpose}",
            "language": "verilog",
            "modelName": design.name,
        }
        _record(_record(views, "view", name=name, **facts), "fileSetRef", localName=f"{name}_view_fileset")
    ports = _add(model, "ports")
    for name, bits in design.widths.items():
        wire = _record(
            _record(ports, "port", name=name), "wire", direction="in" if name in design.inputs else "out"
        )
        if bits > 1:
            _record(wire, "vector", left=bits - 1, right=0)


def ipxact(core: Generated, design: Verilog, *, file: str, version: str) -> str:
    """The text of `component.xml`. `file` is the path from there to the Verilog."""
    component = Element("spirit:component", _NAMESPACES)
    for tag, text in {
        "vendor": "kiwicha",
        "library": "cores",
        "name": design.name,
        "version": version,
    }.items():
        _add(component, tag, text)
    found = [each for each in interfaces(core, design.widths) if each.kind != "wire"]
    buses = _add(component, "busInterfaces")
    for interface in found:
        _bus_interface(buses, interface, _parameters(core, interface, found))
    if bits := design.widths.get("m_axi_rdata") or design.widths.get("m_axi_wdata"):
        _record(
            _add(component, "addressSpaces"),
            "addressSpace",
            name="m_axi",
            range=1 << ADDRESS_BITS,
            width=bits,
        )
    if core.registers is not None:
        _memory_map(component, core.registers)
    _model(component, design)
    file_sets = _add(component, "fileSets")
    for view in _VIEWS:
        file_set = _record(file_sets, "fileSet", name=f"{view}_view_fileset")
        _record(file_set, "file", name=file, fileType="verilogSource")
    _add(component, "description", core.config)

    # The core has no vendor primitive, so it suits any family of parts.
    extensions = ElementTree.SubElement(_add(component, "vendorExtensions"), "xilinx:coreExtensions")
    ElementTree.SubElement(extensions, "xilinx:displayName").text = design.name
    ElementTree.SubElement(extensions, "xilinx:autoFamilySupportLevel").text = "level_2"
    ElementTree.SubElement(extensions, "xilinx:coreRevision").text = "1"
    ElementTree.indent(component)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(component, "unicode")}\n'
