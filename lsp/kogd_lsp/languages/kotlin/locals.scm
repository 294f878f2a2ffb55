; Scopes, bindings and references. scopes.py explains the captures.

[(function_declaration) (secondary_constructor) (anonymous_function) (lambda_literal) (getter) (setter)
 (anonymous_initializer)] @scope.function
[(block) (for_statement) (catch_block) (when_expression)] @scope
[(class_declaration) (object_declaration) (companion_object) (object_literal)] @scope.class

[(function_declaration) (class_declaration) (object_declaration)] @definition
(type_alias type: (_) @binding)
[(variable_declaration (identifier) @binding) (parameter . (identifier) @binding) (enum_entry (identifier) @binding)
 (class_parameter ["val" "var"] . (identifier) @binding) (type_parameter (identifier) @binding)
 (catch_block (identifier) @binding) (setter (identifier) @binding)]
(import (qualified_identifier (identifier) @binding .) .)
(import (identifier) @binding)

(identifier) @reference
; The grammar leaves `$name` in a string unparsed.
((string_content) @_dollar . (string_content) @reference.text (#eq? @_dollar "$"))
(navigation_expression . (_) @owner (identifier) @member .)
(qualified_identifier (identifier) @ignore)
(value_argument . (identifier) @ignore . "=")
