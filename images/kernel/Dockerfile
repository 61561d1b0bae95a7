# The kernel of a microVM: Debian's, unpacked here so that the host's boot loader never sees it.
ARG BASE
FROM $BASE AS build

WORKDIR /build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends lz4 \
    && apt-get download "$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/ *Depends: //p')" \
    && dpkg --extract linux-image-*.deb .

# Stored uncompressed, which spares the boot its slowest step. The boot header locates the payload.
RUN mkdir /kernel \
    && field() { od -An -j "$1" -N "$2" -t "u$2" boot/vmlinuz-*; } \
    && tail -c "+$(( ($(field 497 1) + 1) * 512 + $(field 584 4) + 1 ))" boot/vmlinuz-* \
        | head -c "$(( $(field 588 4) - 4 ))" | lz4 -d > /kernel/vmlinux \
    && find lib/modules -name 'virtio*.ko' -o -name overlay.ko -o -name squashfs.ko | xargs cp -t /kernel

FROM scratch
COPY --from=build /kernel /kernel
