pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET GLOBAL libisal)
add_part(wire util PkgConfig::ISAL)
