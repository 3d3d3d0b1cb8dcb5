# shellcheck shell=bash disable=SC2154
# How fabtests/run, whose variables and functions this uses, runs programs in the VM.
#
# A boot takes some seconds. So vm_suite and vm_check only queue a program, and run_vm_queue runs all
# of those in turn in one VM. After a program that leaves the cable or a device changed, its stage calls
# run_vm_queue.

vm_timeout=${RXE_VM_TIMEOUT:-${WEFT_TEST_DEADLINE:-600}}
vm_script=
vm_queue=()
vm_nodes=1
vm_driver=rxe
declare -A vm_only vm_but

# The guest's writes are kept only under the current folder, and it reads all others faster.
# libfabric's own verbs provider would open both devices and make 2,000 calls on them in every
# process. A size that it refuses makes it withdraw before that.
in_vm() {
	(cd "$results" && FI_VERBS_TX_SIZE=-1 RXE_VM_NODES=$vm_nodes RXE_VM_DRIVER=$vm_driver \
		RXE_VM_TIMEOUT=$vm_timeout LD_LIBRARY_PATH=$system_libraries "$root/fabtests/lab/rxe-vm" "$@")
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
	local filter
	filter=$(filter_option)
	: >"$results/$1.tap"
	vm_only[$1]=${only_suites:-} vm_but[$1]=${but_suites:-}
	vm_check "$@" ${filter:+"$filter"} "--tap=$results/$1.tap"
}

# The guest ends a program that hangs. This deadline is for a guest that hangs itself.
await_in_vm() {
	begin_step "$1, with its VM," $((vm_timeout + 60))
	while [[ ! -s $results/$1.status ]] && kill -0 "$2" 2>/dev/null; do nap; done
}

run_vm_queue() {
	local name status seconds vm
	((${#vm_queue[@]})) || return 0
	echo "In one VM: ${vm_queue[*]}"
	vm_timeout=$((vm_timeout * (${#vm_queue[@]} + 1))) in_vm bash -c "$vm_script" >"$results/vm.log" 2>&1 &
	vm=$!
	for name in "${vm_queue[@]}"; do
		await_in_vm "$name" "$vm"
	done
	begin_step "the VM's shutdown" 60
	wait "$vm" || true
	claim_hang "$results/vm.log" || true
	for name in "${vm_queue[@]}"; do
		status=125 seconds=0
		if [[ -s $results/$name.status ]]; then
			read -r status seconds <"$results/$name.status"
		else
			cat "$results/vm.log" >>"$results/$name.log"
		fi
		((status != 124 && status != 137)) || echo "HUNG: $name was killed after $seconds s" >>"$results/$name.log"
		if [[ -v vm_only[$name] ]]; then
			only_suites=${vm_only[$name]} but_suites=${vm_but[$name]} judge_suite "$name" "$status" "$seconds"
		else
			record "$name" $((!status)) $((!!status)) "$seconds"
		fi
	done
	vm_script=
	vm_queue=()
	vm_nodes=1
	vm_driver=rxe
}
