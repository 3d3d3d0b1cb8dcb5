# shellcheck shell=bash
# What util/quickstart, fabtests/run and .ci/run share. Sourcing it enters the project's root.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
root=$PWD

lab_packages=(qemu-system-x86 busybox-static kmod cpio xz-utils zstd iproute2)
# shellcheck disable=SC2034
test_packages=(libcriterion-dev libfabric-bin groff-base python3 openmpi-bin libopenmpi-dev "${lab_packages[@]}")
# shellcheck disable=SC2034
lint_packages=(libcriterion-dev libopenmpi-dev git clang-format clang-tidy shellcheck valgrind)

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# Prints the comment at the top of a script, given its path from the root.
usage() {
	sed -n '2,/^set /s/^# \?//p' "$root/$1"
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the Debian packages that are missing.
install_packages() {
	local package missing=()
	if ! command -v dpkg-query >/dev/null; then
		echo "This is not Debian, so the equivalents of these are taken to be installed: $*"
		return
	fi
	for package; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
			missing+=("$package")
	done
	((${#missing[@]})) || return 0
	((EUID == 0)) || command -v sudo >/dev/null || die "as root, install: ${missing[*]}"
	echo "Installing ${missing[*]}"
	as_root apt-get -qq update
	as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

install_build_packages() {
	install_packages gcc libc6-dev make autoconf automake libtool pkgconf \
		libfabric-dev libibverbs-dev librdmacm-dev ibverbs-providers nettle-dev libjansson-dev "$@"
}

generate_configure() {
	[[ configure -nt configure.ac ]] || autoreconf -fi >/dev/null 2>&1 || autoreconf -fi
}

# configure_build NAME [OPTION...]: sets up build/NAME, unless it is set up with just these options.
configure_build() {
	local folder=build/$1
	shift
	generate_configure || return
	[[ -f $folder/Makefile && $(cat "$folder/options" 2>/dev/null) == "$*" ]] && return
	mkdir -p "$folder"
	# libtool runs for every file, and takes half the time in dash that it takes in bash.
	(cd "$folder" && CONFIG_SHELL=/bin/sh /bin/sh ../../configure --quiet "$@" && echo "$*" >options)
}

# make_build NAME [TARGET...]
make_build() {
	make -C "build/$1" -s -j"$(nproc)" V=0 LIBTOOLFLAGS=--silent "${@:2}" >/dev/null
}

# conda_prefix NAME SPEC...: prints the folder that holds those conda-forge packages.
conda_prefix() {
	local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/weft/$1
	shift
	if [[ $(cat "$prefix/specs" 2>/dev/null) != "$*" ]]; then
		rm -rf "$prefix"
		micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >&2 || return
		echo "$*" >"$prefix/specs"
	fi
	echo "$prefix"
}

# mpi_conda_prefix openmpi|mpich: version 5 of either, with libfabric 2.6 and UCX.
mpi_conda_prefix() {
	conda_prefix "${1/openmpi/openmpi5}" "$1=5" libfabric=2.6
}

# True if the part can run. A part that cannot is named, and under CI=true ends the script.
have_micromamba() {
	command -v micromamba >/dev/null && return
	[[ ${CI:-} != true ]] || die "$1 needs micromamba, which is missing"
	echo "NOT RUN: $1 needs micromamba, which is missing"
	return 1
}

# prefer_libfabric2 PART: the programs that follow load libfabric 2.6, if it can be had.
prefer_libfabric2() {
	have_micromamba "$1 in libfabric 2.6" || return 0
	LD_LIBRARY_PATH=$(conda_prefix libfabric2 libfabric=2.6)/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
	export LD_LIBRARY_PATH
}
