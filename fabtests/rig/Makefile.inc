# A program that uses the rig takes $(RIG_CPPFLAGS) and links fabtests/librig.la. That is an archive,
# so a program that takes hook.c or lab.c from it must link the interposer too, and no other need.
RIG_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/fabtests $(CRITERION_CFLAGS) $(VERBS_CFLAGS) \
	-DRIG_PROVIDER_PATH='"$(abs_builddir)/prov/.libs"' \
	-DRIG_NO_FAST_PATH='"$(abs_builddir)/fabtests/no_fast_path/.libs"'

check_LTLIBRARIES += fabtests/librig.la
fabtests_librig_la_SOURCES = \
	fabtests/rig/board.c \
	fabtests/rig/cables.c \
	fabtests/rig/census.c \
	fabtests/rig/check.c \
	fabtests/rig/cm.c \
	fabtests/rig/completion.c \
	fabtests/rig/endpoint.c \
	fabtests/rig/group.c \
	fabtests/rig/group_msg.c \
	fabtests/rig/hook.c \
	fabtests/rig/lab.c \
	fabtests/rig/netlink.c \
	fabtests/rig/network.c \
	fabtests/rig/objects.c \
	fabtests/rig/op.c \
	fabtests/rig/page_changes.c \
	fabtests/rig/pairs.c \
	fabtests/rig/peers.c \
	fabtests/rig/process.c \
	fabtests/rig/reference.c \
	fabtests/rig/reference_narrow.c \
	fabtests/rig/remote.c \
	fabtests/rig/run.c \
	fabtests/rig/runner.c \
	fabtests/rig/sandbox.c \
	fabtests/rig/stall.c \
	fabtests/rig/stream.c \
	fabtests/rig/threads.c \
	fabtests/rig/trial.c \
	fabtests/rig/tsan.c \
	fabtests/rig/wait.c \
	fabtests/rig/wiring.c
fabtests_librig_la_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_librig_la_LIBADD = $(FABRIC_LIBS) $(CRITERION_LIBS)

# The plugin that WEFT_TEST_FAST_PATH=off selects.
check_LTLIBRARIES += fabtests/no_fast_path/libweft-fi.la
fabtests_no_fast_path_libweft_fi_la_SOURCES = fabtests/rig/no_fast_path.c
fabtests_no_fast_path_libweft_fi_la_CPPFLAGS = $(prov_libweft_la_CPPFLAGS)
fabtests_no_fast_path_libweft_fi_la_LIBADD = prov/libweft.la
fabtests_no_fast_path_libweft_fi_la_LDFLAGS = $(prov_libweft_fi_la_LDFLAGS)
