check_PROGRAMS += fabtests/faults/fault-tests
fabtests_faults_fault_tests_SOURCES = \
	fabtests/faults/calls.h \
	fabtests/faults/rounds.c \
	fabtests/faults/shortage.c \
	fabtests/faults/strangers.c \
	fabtests/faults/sweep.c \
	fabtests/faults/teardown.c \
	fabtests/faults/trial_connections.c \
	fabtests/faults/trial_objects.c \
	fabtests/faults/trial_paths.c \
	fabtests/faults/trial_transfers.c
fabtests_faults_fault_tests_CPPFLAGS = $(RIG_CPPFLAGS)
fabtests_faults_fault_tests_LDFLAGS = -no-install
fabtests_faults_fault_tests_LDADD = fabtests/librig.la fabtests/lab/libinterposer.la
