rush_vendor_plugin(ethos-u)
target_include_directories(rushlight-ethos-u PRIVATE .)
