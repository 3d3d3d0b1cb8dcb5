check_PROGRAMS += fabtests/api/api-tests
TESTS += fabtests/api/api-tests
fabtests_api_api_tests_SOURCES = \
	fabtests/api/addressing.c \
	fabtests/api/atomic_pairs.c \
	fabtests/api/av.c \
	fabtests/api/av_ids.c \
	fabtests/api/av_keys.c \
	fabtests/api/batching.c \
	fabtests/api/bystanders.c \
	fabtests/api/capabilities.c \
	fabtests/api/churn.c \
	fabtests/api/contention.c \
	fabtests/api/contexts.c \
	fabtests/api/counters.c \
	fabtests/api/cq.c \
	fabtests/api/cq_data.c \
	fabtests/api/discovery.c \
	fabtests/api/errors.c \
	fabtests/api/events.c \
	fabtests/api/fast_path.c \
	fabtests/api/floats.c \
	fabtests/api/model.c \
	fabtests/api/msg_calls.c \
	fabtests/api/msg_close.c \
	fabtests/api/msg_flow.c \
	fabtests/api/msg_levels.c \
	fabtests/api/msg_match.c \
	fabtests/api/msg_multi.c \
	fabtests/api/objects.c \
	fabtests/api/options.c \
	fabtests/api/order.c \
	fabtests/api/paths.c \
	fabtests/api/peers.c \
	fabtests/api/progress.c \
	fabtests/api/regions.c \
	fabtests/api/remapping.c \
	fabtests/api/rights.c \
	fabtests/api/selection.c \
	fabtests/api/sets.c \
	fabtests/api/quirks.c \
	fabtests/api/settings.c \
	fabtests/api/sleeping.c \
	fabtests/api/stats.c \
	fabtests/api/top.c \
	fabtests/api/transfers.c \
	fabtests/api/triggers.c
fabtests_api_api_tests_CPPFLAGS = $(RIG_CPPFLAGS) -DWEFT_COMMAND='"$(abs_builddir)/util/weft"'
fabtests_api_api_tests_LDADD = fabtests/librig.la
EXTRA_fabtests_api_api_tests_DEPENDENCIES = fabtests/no_fast_path/libweft-fi.la util/weft

check_PROGRAMS += fabtests/api/large-tests
fabtests_api_large_tests_SOURCES = fabtests/api/flood.c fabtests/api/large.c
fabtests_api_large_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_api_large_tests_LDADD = fabtests/librig.la

check_PROGRAMS += fabtests/api/threads-tests
fabtests_api_threads_tests_SOURCES = fabtests/api/threads_levels.c
fabtests_api_threads_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_api_threads_tests_LDADD = fabtests/librig.la

# It takes over ThreadSanitizer's hooks: see rig/trace.h.
if THREAD_SANITIZER
check_PROGRAMS += fabtests/api/lines-tests
fabtests_api_lines_tests_SOURCES = fabtests/api/threads_lines.c fabtests/rig/runner.c fabtests/rig/trace.c
fabtests_api_lines_tests_CPPFLAGS = $(RIG_CPPFLAGS) \
	-DTRACED_PROVIDER_PATH='"$(abs_builddir)/fabtests/traced/.libs"'
fabtests_api_lines_tests_CFLAGS = $(filter-out -fsanitize=thread,$(AM_CFLAGS))
# libc comes first, or malloc() would bring the sanitizer's runner.c out of the rig's archive.
fabtests_api_lines_tests_LDFLAGS = -export-dynamic -Wl,--push-state,--no-as-needed,-lc,--pop-state
fabtests_api_lines_tests_LDADD = fabtests/librig.la -ldl

check_LTLIBRARIES += fabtests/traced/libweft-fi.la
fabtests_traced_libweft_fi_la_SOURCES =
fabtests_traced_libweft_fi_la_CFLAGS = $(fabtests_api_lines_tests_CFLAGS)
fabtests_traced_libweft_fi_la_LIBADD = prov/libweft.la
fabtests_traced_libweft_fi_la_LDFLAGS = $(prov_libweft_fi_la_LDFLAGS) \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=reallocarray,--wrap=aligned_alloc,--wrap=free \
	-Wl,--wrap=memcpy,--wrap=memmove,--wrap=memset,--wrap=pthread_mutex_lock,--wrap=memfd_create
endif
