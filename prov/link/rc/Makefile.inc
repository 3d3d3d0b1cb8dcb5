prov_libweft_la_SOURCES += \
	prov/link/rc/chain.c \
	prov/link/rc/conn.c \
	prov/link/rc/link.c \
	prov/link/rc/pair.c \
	prov/link/rc/poll.c \
	prov/link/rc/probe.c \
	prov/link/rc/rc.h \
	prov/link/rc/resolve.c \
	prov/link/rc/send.c
