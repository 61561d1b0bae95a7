"""A microVM started the plain way, to time ours against: Debian's kernel as it is packaged."""

import socket
import subprocess
import time
from pathlib import Path

MODULES = "virtio_ring virtio virtio_mmio virtio_blk virtio_console overlay"
INIT = f"""#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in {MODULES}; do /busybox insmod /$module.ko; done
/busybox mount -t ext4 -o ro /dev/vda /root
until [ -e /dev/vport*p1 ]; do /busybox sleep 0.01; done
/busybox chroot /root /busybox echo up > $(echo /dev/vport*p1)
/busybox sleep 60
"""
ASSEMBLE = f"""
apt-get download -qq busybox-static \
    $(apt-cache depends linux-image-cloud-amd64 | sed -n 's/ *Depends: //p')
for package in *.deb; do dpkg -x $package unpacked; done
cp unpacked/boot/vmlinuz-* vmlinuz
mkdir -p initramfs/dev initramfs/root root
for folder in initramfs root; do cp $(find unpacked -type f -path '*bin/busybox') $folder; done
for module in {MODULES}; do cp $(find unpacked -name $module.ko) initramfs; done
install init initramfs
(cd initramfs; find . | ./busybox cpio -o -H newc > ../initramfs.cpio)
/sbin/mke2fs -q -t ext4 -d root root.ext4 16M
"""


def assemble(folder: Path) -> None:
    folder.mkdir()
    (folder / "init").write_text(INIT)
    subprocess.run(["sh", "-ec", ASSEMBLE], cwd=folder, check=True, capture_output=True)


def boot(folder: Path, memory_mib: int) -> float:
    """Seconds until a program on the root disk has written to the port."""
    megahertz = Path("/proc/cpuinfo").read_text().split("cpu MHz")[1].split()[1]
    arguments = f"quiet tsc_early_khz={float(megahertz) * 1000:.0f} tsc=reliable no_timer_check"
    ours, theirs = socket.socketpair()
    options = (
        f"-M microvm,acpi=on,rtc=on -accel tcg -cpu max -m {memory_mib} -nodefaults -display none "
        "-kernel vmlinuz -initrd initramfs.cpio -drive if=none,id=root,format=raw,file=root.ext4 "
        f"-device virtio-blk-device,drive=root -chardev socket,id=port,fd={theirs.fileno()} "
        "-device virtio-serial-device -device virtserialport,chardev=port"
    )
    command = ["qemu-system-x86_64", *options.split(), "-append", arguments]
    start = time.perf_counter()
    with ours, theirs, subprocess.Popen(command, cwd=folder, pass_fds=[theirs.fileno()]) as qemu:
        try:
            ours.settimeout(60)
            assert ours.recv(2) == b"up"
            return time.perf_counter() - start
        finally:
            qemu.kill()
