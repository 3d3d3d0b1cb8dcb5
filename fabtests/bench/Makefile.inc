bench_programs = \
	fabtests/bench/connected \
	fabtests/bench/crowd \
	fabtests/bench/floor \
	fabtests/bench/growth \
	fabtests/bench/threads \
	fabtests/bench/yardstick
check_PROGRAMS += $(bench_programs)
fabtests_bench_connected_SOURCES = fabtests/bench/connected.c
fabtests_bench_connected_LDADD = $(FABRIC_LIBS)
fabtests_bench_crowd_SOURCES = fabtests/bench/crowd.c
fabtests_bench_crowd_LDADD = $(FABRIC_LIBS)
fabtests_bench_floor_SOURCES = fabtests/bench/floor.c
fabtests_bench_floor_LDADD = $(FABRIC_LIBS)
fabtests_bench_growth_SOURCES = fabtests/bench/growth.c
fabtests_bench_growth_LDADD = $(FABRIC_LIBS)
fabtests_bench_threads_SOURCES = fabtests/bench/threads.c
fabtests_bench_threads_LDADD = $(FABRIC_LIBS)
fabtests_bench_yardstick_SOURCES = fabtests/bench/yardstick.c fabtests/bench/batches.h fabtests/bench/bench.h
fabtests_bench_yardstick_LDADD = $(FABRIC_LIBS)

check_PROGRAMS += fabtests/bench/recall
fabtests_bench_recall_SOURCES = fabtests/bench/recall.c fabtests/bench/bench.h
fabtests_bench_recall_LDADD = $(FABRIC_LIBS)

check_PROGRAMS += fabtests/bench/rails
fabtests_bench_rails_SOURCES = fabtests/bench/rails.c fabtests/bench/bench.h
fabtests_bench_rails_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_bench_rails_LDADD = fabtests/librig.la

check_PROGRAMS += fabtests/bench/peer-cost fabtests/bench/peer-names
fabtests_bench_peer_cost_SOURCES = fabtests/bench/peer_cost.c fabtests/bench/peer_usage.h
fabtests_bench_peer_cost_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_bench_peer_cost_LDADD = fabtests/librig.la
fabtests_bench_peer_names_SOURCES = fabtests/bench/peer_names.c fabtests/bench/peer_usage.h
fabtests_bench_peer_names_LDADD = $(FABRIC_LIBS)

# Only for the linter. Their scripts compile them, since they need valgrind's headers, UCX or x86-64.
EXTRA_PROGRAMS = fabtests/bench/counted fabtests/bench/ledger/selftest fabtests/bench/ledger/workload
fabtests_bench_ledger_selftest_SOURCES = fabtests/bench/ledger/selftest.c fabtests/bench/ledger/meter.c
fabtests_bench_ledger_workload_SOURCES = fabtests/bench/ledger/workload.c
fabtests_bench_counted_SOURCES = fabtests/bench/counted.c
fabtests_bench_counted_LDADD = $(FABRIC_LIBS)

.PHONY: bench bench-programs
bench-programs: prov/libweft-fi.la util/weft $(bench_programs)
bench: bench-programs
	BENCH_BUILD='$(abs_builddir)' $(srcdir)/fabtests/bench/run $(BENCH)
