; What a rewrite must not lose or confuse. languages/refactor_rules.py lists the captures.

; inherits: javascript

(required_parameter [(accessibility_modifier) "readonly"] pattern: (_) @field)
(property_signature name: (string) @field)
(enum_assignment name: (string) @field)
[(index_signature) (call_signature) (construct_signature)] @field.unnamed

[(function_signature) (method_signature)] @overload
