[(package_clause) (import_declaration)] @import
