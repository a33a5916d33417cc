rush_plugin(ethos-u command)
