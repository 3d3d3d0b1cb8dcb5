noinst_PROGRAMS += util/demo
util_demo_SOURCES = util/demo.c
util_demo_LDADD = $(FABRIC_LIBS)
