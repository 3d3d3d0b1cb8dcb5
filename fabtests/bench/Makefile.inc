check_PROGRAMS += fabtests/bench/yardstick
fabtests_bench_yardstick_SOURCES = fabtests/bench/yardstick.c fabtests/bench/rig.h
fabtests_bench_yardstick_LDADD = $(FABRIC_LIBS)

EXTRA_DIST += fabtests/bench/compare
