# shellcheck shell=bash disable=SC2154
# How fabtests/run, whose variables and functions this uses, runs programs in the VM.
#
# A boot takes nine seconds. So vm_suite and vm_check only queue a program, and run_vm_queue runs all
# of those in turn in one VM. A program that may leave the cable or a device changed, that needs
# another machine or that counts the kernel's objects takes a VM of its own through in_vm.

vm_timeout=${RXE_VM_TIMEOUT:-600}
vm_script=
vm_queue=()
declare -A vm_suites

# The guest's writes are kept only under the current folder, and it reads all others faster.
# libfabric's own verbs provider would probe both devices in every process.
in_vm() {
	(cd "$results" && FI_VERBS_DEVICE_NAME=none RXE_VM_TIMEOUT=$vm_timeout \
		in_system_libfabric "$root/fabtests/lab/rxe-vm" "$@")
}

# vm_check NAME COMMAND...: like check.
vm_check() {
	local name=$1
	shift
	rm -f "$results/$name".{log,status}
	vm_queue+=("$name")
	vm_script+="SECONDS=0; timeout -k 5 $vm_timeout ${*@Q} >$name.log 2>&1"
	vm_script+="; echo \$? \$SECONDS >$name.status"$'\n'
}

# vm_suite NAME COMMAND...: like suite.
vm_suite() {
	: >"$results/$1.tap"
	vm_suites[$1]=${only_suites:-}
	vm_check "$@" "--tap=$results/$1.tap"
}

run_vm_queue() {
	local name status seconds
	((${#vm_queue[@]})) || return 0
	echo "In one VM: ${vm_queue[*]}"
	vm_timeout=$((vm_timeout * (${#vm_queue[@]} + 1))) in_vm bash -c "$vm_script" >"$results/vm.log" 2>&1 ||
		true
	for name in "${vm_queue[@]}"; do
		status=125 seconds=0
		if [[ -s $results/$name.status ]]; then
			read -r status seconds <"$results/$name.status"
		else
			cat "$results/vm.log" >>"$results/$name.log"
		fi
		if [[ -v vm_suites[$name] ]]; then
			only_suites=${vm_suites[$name]} judge_suite "$name" "$status" "$seconds"
		else
			record "$name" $((!status)) $((!!status)) "$seconds"
		fi
	done
	vm_script=
	vm_queue=()
}
