add_part(engine transport link)
clear_padding(hops.c multicast.c xrc.c)
