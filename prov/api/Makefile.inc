prov_libweft_la_SOURCES += \
	prov/api/address.c \
	prov/api/address.h \
	prov/api/compat.h \
	prov/api/info.h \
	prov/api/info_check.c \
	prov/api/info_offer.c \
	prov/api/info_offer.h
