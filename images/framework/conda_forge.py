"""Solves and installs a framework's runtime from conda-forge."""

import argparse
import asyncio
import os
import sys
from pathlib import Path

import rattler


async def solve(spec_file: Path) -> list[rattler.RepoDataRecord]:
    # The folder runs in task images older than the builder, so the builder's glibc is no guide.
    oldest_host = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}
    virtual_packages = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in oldest_host.items()
    ]
    specs = spec_file.read_text().split()
    return await rattler.solve(["conda-forge"], specs, virtual_packages=virtual_packages)


async def lock(spec_file: Path) -> None:
    for record in sorted(await solve(spec_file), key=lambda record: record.name.normalized):
        # The linker is named after its architecture, and is pruned from the runtime anyway.
        if not record.name.normalized.startswith("ld_impl_"):
            print(f"{record.name.normalized}=={record.version}")


async def install(lock_file: Path, prefix: Path) -> None:
    await rattler.install(await solve(lock_file), prefix, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("lock").add_argument("spec_file", type=Path)
    installing = commands.add_parser("install")
    installing.add_argument("lock_file", type=Path)
    installing.add_argument("prefix", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "lock":
        asyncio.run(lock(arguments.spec_file))
    else:
        asyncio.run(install(arguments.lock_file, arguments.prefix))
    # rattler's threads can crash the interpreter as it shuts down.
    sys.stdout.flush()
    os._exit(0)
