[(rule_set) (block) (at_rule)] @transparent
(declaration) @value
(keyframes_statement) @type

(declaration (property_name) @name (#match? @name "^--"))
(keyframes_statement (keyframes_name) @name)
