# shellcheck shell=bash
# Builds the cached Debian root that tests/with-rocm runs commands in.

# Usage: rocm_packages MAJOR. Prints the root's packages, separated by commas.
rocm_packages() {
    local packages=(binutils g++ gfortran procps python3 zstd
        hipcc libamdhip64-dev libhsa-runtime-dev libmiopen-dev libmiopen1-tests libroctx-dev)
    case $1 in
        7) packages+=(gdb hipfort libjemalloc2 librocblas5-bench librocrand-dev openmpi-bin python3-numpy) ;;
        6) packages+=(librocblas4-bench libggml0-backend-hip llama.cpp-tools) ;;
    esac
    # What CuPy and JAX load, and the headers that CuPy compiles its kernels with.
    if [[ ${HIPTAPE_TEST_FRAMEWORKS:-} == 1 ]]; then
        packages+=(libhipblas3 libhipblaslt1 libhipcub-dev libhipfft0 libhiprand1 libhipsolver1 libhipsparse4 librccl-dev
            librocprim-dev librocprofiler-register-0 librocsolver0 librocthrust-dev python3-dev)
        # The BLAS libraries' own clients, and the headers that their declarations come from.
        packages+=(libhipblas3-bench libhipblaslt1-bench libhipblas-dev libhipblaslt-dev libhipfft-dev libhiprand-dev
            libhipsolver-dev libhipsparse-dev librocblas-dev)
    fi
    # These take 1.7 GB to fetch, so only the full suite gets them, in a root of its own.
    if [[ $1 == 7 && ${HIPTAPE_TEST_FULL:-} == 1 ]]; then
        packages+=(librocprim-tests librocrand1-tests)
    fi
    local IFS=,
    echo "${packages[*]}"
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs the Debian package of each COMMAND:PACKAGE whose command is missing.
need_commands() {
    local pair missing=()
    for pair; do
        command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "please install: ${missing[*]}" >&2
        return 1
    fi
    echo "installing ${missing[*]}" >&2
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >&2
}

# The Debian mirror that this machine's apt uses; HIPTAPE_DEBIAN_MIRROR overrides it.
debian_mirror() {
    # shellcheck disable=SC2016  # apt expands these
    local format='$(REPO_URI)'
    echo "${HIPTAPE_DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format "$format" | grep -m1 -E '/debian/?$')}"
}

# Usage: bootstrap_root ROOT MAJOR
bootstrap_root() {
    local root=$1 major=$2 mirror check options=()
    need_commands mmdebstrap:mmdebstrap
    [[ -e /usr/share/keyrings/debian-archive-keyring.gpg ]] || as_root apt-get install -y -qq debian-archive-keyring
    mirror=$(debian_mirror)
    if [[ -z $mirror ]]; then
        echo "with-rocm: apt knows no Debian mirror here: set HIPTAPE_DEBIAN_MIRROR to one" >&2
        return 1
    fi
    # A mirror can be a dated copy, which this machine's apt is then set up to accept.
    for check in Check-Valid-Until Check-Date; do
        options+=(--aptopt="Acquire::$check \"$(apt-config dump --format '%v' "Acquire::$check" | grep . || echo true)\"")
    done
    # Releases move from experimental to sid in time, so ROCm is chosen by version, not by suite.
    # shellcheck disable=SC2016  # mmdebstrap passes the root as $1
    as_root mmdebstrap --variant=apt "${options[@]}" \
        --setup-hook='printf "Package: src:*roc* src:*hip* src:miopen src:rccl\nPin: version '"$major"'.*\nPin-Priority: 990\n" >"$1/etc/apt/preferences.d/rocm"' \
        --include="$(rocm_packages "$major")" --aptopt='APT::Solver::Strict-Pinning "false"' \
        sid "$root" "deb $mirror sid main" "deb $mirror experimental main"
}

# Usage: rocm_root CACHE MAJOR. Prints the root's path, after building it if need be.
rocm_root() (
    set -e
    folder=$1/rocm$2-$(rocm_packages "$2" | cksum | cut -d' ' -f1)
    need_commands bwrap:bubblewrap
    mkdir -p "$1"
    exec 9>"$folder.lock"
    flock 9
    if [[ ! -d $folder ]]; then
        echo "with-rocm: fetching ROCm $2 into $folder (once; a few minutes, and 4 GB of disk or more)" >&2
        as_root rm -rf "$folder.partial"
        bootstrap_root "$folder.partial" "$2" >&2
        mv "$folder.partial" "$folder"
    fi
    echo "$folder"
)

# Usage: python_environment FOLDER. Makes one that has pip.
python_environment() {
    need_commands python3:python3
    python3 -c 'import ensurepip' 2>/dev/null || need_commands no-such-command:python3-venv
    [[ -x $1/bin/pip ]] || python3 -m venv "$1"
}

# Usage: python_tools REQUIREMENTS. Installs them in an environment under target/, and puts that first on the PATH.
python_tools() {
    local environment=${CARGO_TARGET_DIR:-$PWD/target}/python
    python_environment "$environment"
    "$environment/bin/pip" install --quiet --disable-pip-version-check --requirement "$1"
    PATH=$environment/bin:$PATH
}
