prov_libweft_la_SOURCES += \
	prov/link/rc/conn.c \
	prov/link/rc/connector.c \
	prov/link/rc/evict.c \
	prov/link/rc/keepalive.c \
	prov/link/rc/link.c \
	prov/link/rc/poll.c \
	prov/link/rc/qp_life.c \
	prov/link/rc/rc.h \
	prov/link/rc/replay.c \
	prov/link/rc/send.c \
	prov/link/rc/soft_roce.c \
	prov/link/rc/wr_batch.c
