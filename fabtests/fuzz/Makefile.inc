fuzz_sources = \
	fabtests/fuzz/connections.c \
	fabtests/fuzz/crowd/cases.c \
	fabtests/fuzz/crowd/crowd.h \
	fabtests/fuzz/crowd/nodes.c \
	fabtests/fuzz/crowd/pairs.c \
	fabtests/fuzz/crowd/play.c \
	fabtests/fuzz/device.c \
	fabtests/fuzz/device.h \
	fabtests/fuzz/fuzz.h \
	fabtests/fuzz/input.c \
	fabtests/fuzz/memory.c \
	fabtests/fuzz/messages.c \
	fabtests/fuzz/names.c \
	fabtests/fuzz/neighbours.c \
	fabtests/fuzz/play.c \
	fabtests/fuzz/requests.c \
	fabtests/fuzz/side.c \
	fabtests/fuzz/side.h \
	fabtests/fuzz/sockets.c \
	fabtests/fuzz/handshake.c \
	fabtests/fuzz/tamper.c \
	fabtests/fuzz/targets.c \
	fabtests/fuzz/work.c \
	fabtests/fuzz/world.c \
	fabtests/fuzz/world.h
fuzz_wraps = $(shell sed -n 's/^WRAP.\(.*\).;$$/-Wl,--wrap=\1/p' $(srcdir)/fabtests/fuzz/*.c \
	$(srcdir)/fabtests/fuzz/crowd/*.c)

check_PROGRAMS += fabtests/fuzz/replay
fabtests_fuzz_replay_SOURCES = $(fuzz_sources) fabtests/fuzz/replay.c
fabtests_fuzz_replay_CPPFLAGS = $(prov_libweft_la_CPPFLAGS)
fabtests_fuzz_replay_LDFLAGS = $(fuzz_wraps)
fabtests_fuzz_replay_LDADD = prov/libweft.la

# Needs clang, and is built by fabtests/fuzz/run.
EXTRA_PROGRAMS += fabtests/fuzz/fuzzer
fabtests_fuzz_fuzzer_SOURCES = $(fuzz_sources)
fabtests_fuzz_fuzzer_CPPFLAGS = $(prov_libweft_la_CPPFLAGS)
fabtests_fuzz_fuzzer_LDFLAGS = $(fuzz_wraps) -fsanitize=fuzzer
fabtests_fuzz_fuzzer_LDADD = prov/libweft.la
