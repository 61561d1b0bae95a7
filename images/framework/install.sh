#!/bin/sh
# The Dockerfile's steps, one per layer: runtime, packages, adapter.
set -eu

framework=/opt/ceteris/framework
runtime=$framework/runtime
python=$runtime/bin/python3

compile_python() {
    # Unchecked bytecode stays valid when copying the folder changes modification times.
    "$python" -I -m compileall -q -f -j 0 --invalidation-mode unchecked-hash "$@"
}

install_runtime() {
    RATTLER_CACHE_DIR=/build/cache tools/bin/python conda_forge.py install runtime.txt "$runtime"
    rm -rf /build/cache
    cd "$runtime"
    rm -rf conda-meta include man ./*-conda-linux-gnu bin/*-ld ssl/cacert.pem ssl/cert.pem \
        share/doc share/info share/man share/terminfo lib/terminfo lib/cmake lib/pkgconfig \
        lib/*.a lib/libgomp* lib/libtcl* lib/libtk* lib/tcl* lib/tk* lib/itcl* lib/tdbc* \
        lib/python3*/ensurepip lib/python3*/idlelib lib/python3*/test lib/python3*/tkinter \
        lib/python3*/turtledemo lib/python3*/config-* share/python_compiler_compat
    # For programs that embed Python; the interpreter itself is linked statically.
    rm -f lib/libpython3*
    if [ -x "$python" ]; then
        compile_python lib/python3.*/
    fi
}

install_packages() {
    if [ -x "$python" ]; then
        tools/bin/uv pip install --quiet --no-cache --python "$python" --requirements requirements.txt
        # LiteLLM's proxy server ships a web interface.
        rm -rf "$runtime"/lib/python3.*/site-packages/litellm/proxy/_experimental/out
        # As with pip, a file that does not compile, such as a template, is left as source.
        compile_python -q "$runtime"/lib/python3.*/site-packages || true
    else
        cp package.json package-lock.json "$framework"
        cd "$framework"
        PATH=$runtime/bin:$PATH npm ci --omit=dev --no-audit --no-fund --cache /build/cache
        find node_modules -type f \( -name '*.map' -o -name '*.d.ts' -o -name '*.d.mts' \) -delete
        rm -rf /build/cache "$runtime/lib/node_modules" \
            "$runtime/bin/npm" "$runtime/bin/npx" "$runtime/bin/corepack"
    fi
}

install_adapter() {
    install -m 755 run "$framework"
    if [ -x "$python" ]; then
        install -m 644 adapter*.py ceteris.py "$framework"
        compile_python -l "$framework"
    else
        install -m 644 adapter*.ts "$framework"
    fi
}

"install_$1"
