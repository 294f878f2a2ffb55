; Scopes, bindings and references. scopes.py explains the captures.

; inherits: javascript

[(function_signature) (method_signature) (abstract_method_signature) (function_type) (call_signature)
 (construct_signature) (index_signature)] @scope.function
[(class_declaration) (abstract_class_declaration) (interface_declaration) (type_alias_declaration)] @scope
[(interface_body) (object_type) (enum_body)] @scope.members

(function_signature name: (_) @binding.outer)
(abstract_class_declaration name: (_) @binding.outer)
(interface_declaration name: (_) @binding.outer)
(type_alias_declaration name: (_) @binding.outer)
(enum_declaration name: (_) @binding)
(internal_module name: (_) @binding)
(type_parameter name: (_) @binding)
(index_signature name: (_) @binding)
(property_signature name: (_) @binding)
(method_signature name: (_) @binding.outer)
(enum_body name: (_) @binding)
(enum_assignment name: (_) @binding)
(import_require_clause (identifier) @binding)

(required_parameter pattern: (_) @part)
(optional_parameter pattern: (_) @part)

(type_identifier) @reference
(nested_type_identifier module: (_) @owner name: (_) @member)
