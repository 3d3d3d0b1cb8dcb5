noinst_PROGRAMS += util/demo
util_demo_SOURCES = util/demo.c
util_demo_LDADD = $(FABRIC_LIBS)

EXTRA_DIST += util/quickstart util/common.sh fabtests/run fabtests/pair.sh fabtests/upstream
EXTRA_DIST += examples fabtests/mpi
