add_part(engine transport link)
