prov_libweft_la_SOURCES +=
