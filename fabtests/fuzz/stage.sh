# shellcheck shell=bash disable=SC2154
# The corpus and model stages of fabtests/run, whose variables and functions this uses.

replay_corpus() {
	local files=("$root/fabtests/fuzz/corpus/$1"*)
	find_quick_libraries
	LD_LIBRARY_PATH=$quick_libraries "$sanitized/fabtests/fuzz/replay" "$1" "${files[@]}"
}

stage_corpus() {
	local target targets
	build sanitized
	targets=$("$sanitized/fabtests/fuzz/replay")
	for target in $targets; do
		check "corpus-$target" replay_corpus "$target"
	done
}

stage_model() {
	local rule rules
	rules=$("$root/fabtests/model/run" --rules)
	check model "$root/fabtests/model/run"
	for rule in $rules; do
		check "model-no-$rule" "$root/fabtests/model/run" "$rule"
	done
}
