; Scopes, bindings and references. scopes.py explains the captures.

; inherits: javascript

[(function_signature) (method_signature) (abstract_method_signature) (function_type) (call_signature)
 (construct_signature) (index_signature)] @scope.function
[(class_declaration) (abstract_class_declaration) (interface_declaration) (type_alias_declaration)] @scope @definition
[(interface_body) (object_type)] @scope.members
(enum_body) @scope.class

[(function_signature) (method_signature) (property_signature) (enum_declaration) (enum_assignment)
 (internal_module) (type_parameter)] @definition
(index_signature name: (_) @binding)
(enum_body name: (_) @binding)
(import_require_clause (identifier) @binding)

(required_parameter pattern: (_) @part)
(optional_parameter pattern: (_) @part)

(type_identifier) @reference @reference.type
(nested_type_identifier module: (_) @owner name: (_) @member)
