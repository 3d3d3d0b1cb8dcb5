prov_libweft_la_SOURCES += \
	prov/link/rc/chain.c \
	prov/link/rc/conn.c \
	prov/link/rc/connector.c \
	prov/link/rc/link.c \
	prov/link/rc/pair.c \
	prov/link/rc/poll.c \
	prov/link/rc/pool.c \
	prov/link/rc/probe.c \
	prov/link/rc/rc.h \
	prov/link/rc/replay.c \
	prov/link/rc/send.c \
	prov/link/rc/soft_roce.c
