"""The flows in `programs/` that take no argument, by name."""

from pathlib import Path

from support.modules import import_file

from perdure import Flow

FLOWS = {
    f"{path.stem}.{flow.name}": flow
    for path in sorted((Path(__file__).parent / "programs").glob("*.py"))
    for flow in vars(import_file(path)).values()
    if isinstance(flow, Flow) and not flow.signature.parameters
}
