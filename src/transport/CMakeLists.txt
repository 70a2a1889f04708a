add_part(transport wire device)
