# shellcheck shell=bash disable=SC2154,SC2034
# The command stage of fabtests/run, whose variables and functions this uses.

# command_suite NAME BUILD MODULE...
command_suite() {
	suite "$1" env WEFT_TEST_BUILD="$2" WEFT_TEST_SCENES="$results/scenes" \
		WEFT_TEST_SPOILER="$plain/fabtests/command/.libs/libspoiler.so" \
		"$root/fabtests/command/run" "${@:3}"
}

stage_command() {
	build plain sanitized
	command_suite command "$sanitized" across one_host usage counters top jobs
	vm_nodes=2
	vm_check command-scenes "$root/fabtests/command/scenes" "$plain" "$results/scenes"
	run_vm_queue
	command_suite command-lab "$plain" verbs
}
