# shellcheck shell=bash
# What `tests/with-rocm --frameworks` adds to ROCm: CuPy, JAX, Triton and tinygrad, and the settings that RCCL needs.

frameworks_requirements=$(dirname "${BASH_SOURCE[0]}")/requirements-frameworks.txt

# The wheels link these profiling and sparse libraries, which Debian lacks, and work without them.
# Each is LIBRARY, or LIBRARY:PREFIX[:VERSION] if the loader wants its functions, whose names start with PREFIX.
stand_ins=(libhipsparselt.so.0 librocm-core.so.1 librocprofiler-sdk-{attach,rocpd,roctx}.so.1
    librocprofiler-sdk.so.1:rocprofiler_ libroctracer64.so.4:roctracer_:ROCTRACER_4.0)

# Usage: build_stand_ins PACKAGES FOLDER. Each function that a package imports does nothing.
build_stand_ins() {
    local imports stand_in library prefix version
    imports=$(find "$1"/{cupy*,jax_*} -name '*.so' -exec nm -D --undefined-only --format=just-symbols {} + | sort -u)
    mkdir "$2"
    for stand_in in "${stand_ins[@]}"; do
        IFS=: read -r library prefix version <<<"$stand_in"
        sed -En "s/^(${prefix:-@}\w+).*/int \1(void) { return 0; }/p" <<<"$imports" |
            cc -shared -fPIC -x c - -o "$2/$library" -Wl,-soname,"$library" \
                -Wl,--version-script=<(echo "$version { global: *; };")
    done
}

# Usage: install_frameworks CACHE PYTHON, where PYTHON ends in its version. Names the folder in HIPTAPE_TEST_WHEELS.
install_frameworks() {
    local python folder
    python=$(grep -oE '3\.[0-9]+' <<<"$2" | head -1)
    folder=$1/frameworks$python-$(cat "$frameworks_requirements" - <<<"${stand_ins[*]}" | cksum | cut -d' ' -f1)
    export HIPTAPE_TEST_WHEELS=$folder
    mkdir -p "$1"
    (
        flock 9
        [[ ! -d $folder ]] || exit 0
        echo "with-rocm: fetching the frameworks into $folder (once; 2 GB of disk)"
        rm -rf "$folder.partial"
        python_environment "$folder.partial/installer"
        "$folder.partial/installer/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps \
            --target "$folder.partial/python" --python-version "$python" --only-binary :all: \
            --platform={manylinux2014,manylinux_2_27,manylinux_2_28}_x86_64 --requirement "$frameworks_requirements"
        rm -r "$folder.partial/installer"
        build_stand_ins "$folder.partial"/{python,lib}
        echo "simd_count 1" >"$folder.partial/gpu-properties"
        mv "$folder.partial" "$folder"
    ) 9>"$folder.lock" >&2
}

# Adds to `mounts` what the frameworks look for in fixed places.
mount_frameworks() {
    local class library
    # Python keeps its compiled modules there.
    mounts+=(--bind "$HIPTAPE_TEST_WHEELS" "$HIPTAPE_TEST_WHEELS")
    # tinygrad's other way to find HIP is HIP_PATH, which means something else to hipcc.
    for library in libamdhip64.so libamd_comgr.so; do
        mounts+=(--symlink "/usr/lib/x86_64-linux-gnu/$library" "/opt/rocm/lib/$library")
    done
    # JAX starts only if the kernel driver lists a GPU.
    mounts+=(--tmpfs /sys/class --ro-bind "$HIPTAPE_TEST_WHEELS/gpu-properties" /sys/class/kfd/kfd/topology/nodes/0/properties)
    for class in /sys/class/*; do
        [[ $class == */kfd ]] || mounts+=(--ro-bind "$class" "$class")
    done
}

# Exports each NAME=VALUE whose variable the user has not set.
defaults() {
    local setting
    for setting; do
        [[ -v ${setting%%=*} ]] || export "${setting?}"
    done
}

# Sets the variables, from beside ROCm.
use_frameworks() {
    export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$HIPTAPE_TEST_WHEELS/python
    export NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_RAS_ENABLE=0
    defaults DEV=HIP XLA_PYTHON_CLIENT_PREALLOCATE=false
    [[ ${HIPTAPE_TEST_SOFTGPU:-} == 1 ]] || return 0

    local bitcode=(/usr/lib/llvm-*/lib/clang/*/amdgcn/bitcode)
    export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$HIPTAPE_TEST_WHEELS/lib
    defaults ROCM_HOME=/usr TRITON_LIBHIP_PATH=/opt/rocm/lib/libamdhip64.so \
        JAX_ROCM_PLUGIN_INTERNAL_BITCODE_PATH="${bitcode[0]}" JAX_ROCM_PLUGIN_INTERNAL_LLD_PATH="${bitcode[0]%/lib/clang/*}/bin"
    # Tuning takes an interpreter too long.
    defaults AMDGCN_USE_BUFFER_OPS=0 \
        XLA_FLAGS="--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false --xla_gpu_enable_cublaslt=false"
    defaults SOFTGPU_DEVICES=2 RCCL_USE_ROCM_SMI_LIB=1 HSA_NO_SCRATCH_RECLAIM=1 RCCL_MSCCL_ENABLE=0 RCCL_MSCCLPP_ENABLE=0
}
