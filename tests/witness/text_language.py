"""Small templates that each try one part of Jinja."""

VARIABLES = {
    "s": "  Héllo, wörld 河水\u3000",
    "n": None,
    "nums": [3, 1, 2],
    "d": {"b": 1, "a": [True, None], "items": "own", "pop": "hidden"},
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 20, "pet": {"kind": "dog"}},
        {"name": "al", "age": 30},
    ],
    "odd": 'it\'s "x" \\ \n\t\x00\x7f\u00a0\u200bé👍',
    "big": 2**64 - 1,
}

# One a line; each is printed with {{ }}.
EXPRESSIONS = r"""
1, 1.0, true, False, none, 'a' "b", (), (1,), [], {}, [1, (2, 3),], {'a': {'b': 1}}
1e15, 1e16, 1e-4, 1e-5, 0.1 + 0.2, -0.0, 1_000, 1.5e300, 123456789.125, big, big + 1
'\n\t\\\'\"\x41\u00e9\U0001F44D\101\q', "it's", 'say "x"', [odd]
7 + 2, 7 - 2, 7 * 2, 7 / 2, 6 / 2, 7 // 2, -7 // 2, 7 % -2, -7 % 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, +nums[0]
7.5 // 2, -7.5 // 2, -7.5 % 2, 2.0 ** 3, 1 + 1.5, true + true, 1 + 2 * 3 - 4, (1 + 2) * 3, -nums[0] ** 2
1 / 0
1 % 0
'a' + 1
'a' + n
'a' + missing
'a' ~ 1 ~ n ~ missing ~ nums ~ 1.5, 'ab' * 2, 2 * [1], 'a' * -1, nums + [4], (1,) + (2,), 'a' + 'b'|upper
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 1 == true, 'a' < 'é', [1, 2] < [1, 3], [1] <= [1], (1,) == [1], 2 >= 3, 1 != '1'
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, n == missing, missing == missing, n != none
1 < 'a'
'ö' in s, 'x' not in s, '' in s, 1 in nums, 'b' in d, 1 in d, 1 in missing, 'a' in ('a', 'b'), not 1 in nums
1 in s
1 in n
0 or 'x', 'a' and 'b', '' and missing.x, 1 or missing.x, not [], not 0.0, not not s, n or missing or 3
'a' if nums else 'b', 'a' if n else 'b' if n else 'c', ('a' if n) is defined
nums[0], nums[-1], nums[5] is defined, nums.1, s[3], s[-2], d.b, d['a'][0], people.0.pet.kind, n.x is defined
d['items'], d.items is callable, d['pop'], d.pop is defined, s.type is defined, nums['x'] is defined
missing.x
missing[0]
d.nothing.x
nums[1:], nums[:-1], nums[::-1], nums[::2], nums[5:], nums[-9:9], nums[2:0:-1], nums[n:2], (1, 2, 3)[1:]
s[2:7], s[::-1], s[-3:], s[1::3], s[9:2], s[:100], ''[::-1]
nums[::0]
n[1:]
s.strip(), s.lstrip(), s.rstrip(), 'éaéè'.strip('é'), '\n\na\n'.lstrip('\n'), s|trim, 'xax'|trim('x'), n|trim
s.split(), 'a,b,,c,'.split(','), 'a,b,c'.split(',', 1), 'a,b,c'.rsplit(',', 1), ''.split(','), ''.split()
' a b  c '.split(none, 1), ' a b  c '.rsplit(maxsplit=1), 'aaa'.rsplit('aa'), 'a河b'.rsplit('河')
'a'.split('')
'a\nb\r\n\nc\u2028d\n'.splitlines(), 'a\r\nb'.splitlines(true), 'a=b=c'.partition('='), 'a=b=c'.rpartition('=')
'a'.partition('='), 'a'.rpartition('='), 'abc'.removeprefix('a'), 'abc'.removesuffix('bc'), 'a'.removesuffix('x')
s.startswith('  H'), s.endswith(('x', '\u3000')), s.startswith('é', 3), s.endswith('x'), s.startswith('')
s.find('w'), s.find('x'), s.rfind('l'), s.find('l', 6), s.find('l', -7), s.index('水'), s.count('l'), 'ab'.count('')
s.index('x')
s.replace('l', 'LL'), s.replace('l', '', 1), 'aé'.replace('', '-'), ''.replace('', '-'), 121|replace(1, 3)
s.upper(), 'ß ﬁ ǆ'.upper(), 'İ ΟΔΟΣ Σ'.lower(), "they're o-k ßa".title(), "they're o-k (a)"|title, 'éA B'|capitalize
'12'.isdigit(), ''.isdigit(), 'é河'.isalpha(), 'a1'.isalnum(), ' \n'.isspace(), 'a1'.islower(), 'Aa'.isupper()
'-'.join(['a', 'b']), ''.join(d), nums|join, nums|join(', '), people|join('/', attribute='name'), 'abc'|join('.')
'-'.join(nums)
'{} {}'.format(1, 'a'), '{1}{0}{{x}}'.format('a', n), '{k}'.format(k=nums)
'%s %d %r %%' % ('a', 2.9, 'b'), '%5s|%-5s|%05d|%+d|%x' % ('é', 'b', -42, 1, 255), '%.2f %e %g' % (1, 2.5, 1e-5)
'%s' % nums, '%(b)s' % d, '%s-%s'|format(1, 2), '%(a)s'|format(a=1), '%.2s' % 'éèe'
'%s %s' % 1
'%s' % (1, 2)
d.get('b'), d.get('x'), d.get('x', 5), d.keys()|list, d.values()|list, d.items()|list, d.items()|length, d.copy()
nums.index(1), nums.count(2), 'b' in d.keys(), dict(a=1), dict(d, b=2), dict([('x', 1)])
nums.append(1)
d.update({'a': 1})
s.nothing()
missing()
range(3)|list, range(1, 7, 2)|list, range(3, 0, -1)|list, range(0)|list, range(5)[-1], range(5)|length
range(100001)|length
missing|default('x'), n|default('x'), ''|d('x', true), 0|default(1, boolean=true), missing|default
s|length, nums|count, d|length, missing|length, s|list, d|list, missing|list, missing|string, nums|string
n|length
nums|first, nums|last, s|first, s|last, d|first, d|last, []|first is defined, nums|reverse|list, 'aé'|reverse
nums|sort, nums|sort(reverse=true), ['b', 'A', 'a']|sort, ['b', 'C']|sort(case_sensitive=true), d|dictsort
people|sort(attribute='age', reverse=true)|map(attribute='name')|list, {'a': 2, 'b': 1}|dictsort(by='value')
nums|min, nums|max, nums|sum, people|sum(attribute='age'), (people|max(attribute='age')).name, []|max is defined
['a', 'A', 'b']|unique|list, people|unique(attribute='age')|list|length, d|items|list, missing|items|list
people|map(attribute='pet.kind', default='-')|list, nums|map('string')|list, ['a']|map('replace', 'a', 'b')|list
nums|select('odd')|list, nums|reject('>', 1)|list, [0, 1, '']|select|list, nums|select('in', [1, 2])|list
people|selectattr('age', 'equalto', 30)|list|length, people|rejectattr('pet')|list, n|select|list
people|selectattr('pet', 'defined')|map(attribute='name')|join, 'y' if []|select else 'n'
nums|select|length
nums|items|list
'3'|int, ' -3.9 '|int, 'x'|int, 'x'|int(7), 3.9|int, true|int, n|int, 'ff'|int(base=16), '1e3'|float, 2|float, 'x'|float
-3|abs, -1.5|abs, 2.5|round, 3.5|round, 2.675|round(2), 2.1|round(method='ceil'), 2.19|round(1, 'floor'), 3|round
'a\n\nb\n'|indent, 'a\n\nb'|indent(2, true), 'a\n\nb'|indent('> ', blank=true), 'one two, thrée'|wordcount
'one two three four five'|truncate(12), 'one two three four five'|truncate(12, true, '~', 0), 'short'|truncate(4)
'<a href="x">&\''|e
'<' + ('>'|safe) + '"'
'<' ~ ('>'|safe) ~ ('<'|e|e)
d|tojson, odd|tojson, [1.0, 1e100, big, (1,)]|tojson, {1: 2, none: 3, true: 4}|tojson
odd|tojson(ensure_ascii=true), d|tojson(sort_keys=true), d|tojson(separators=(',', ':'))
[d, [], {}]|tojson(indent=2), nums|tojson(indent='\t'), nums|tojson(indent=0)
missing|tojson
d.keys()|tojson
nums|tojson(colour=1)
s|nothing
s is nothing
n is none, s is string, d is mapping, 1 is number, true is number, true is integer, 1.0 is float, 0 is false
s is iterable, n is iterable, 1 is iterable, missing is iterable, d is sequence, missing is sequence, true is boolean
4 is even, 3 is odd, 9 is divisibleby 3, 9 is divisibleby(2), 1 is eq 1, 1 is not lt 0, 1 is in nums, n is sameas none
'a' is lower, 'A' is upper, missing is undefined, not s is defined, range is callable, 'trim' is filter, 'x' is test
false is sameas false, 0 is sameas false, true is true, 1 is true, d.keys() is sequence, ('a'|safe) is escaped
tools, documents, add_generation_prompt, strftime_now('%%')
raise_exception('No ' ~ 1)
1 +
(1
1 2
'open
""".strip().splitlines()

TEMPLATES = [
    "",
    "plain { text } %} #}\n\n",
    "a\r\n  {% if true %}\r\nb{{ 'c\r\nd' }}\r{% endif %}\r\n",
    "  {% if true %}\n  a\n\t{% endif %}  \nb {% if true %} c {% endif %}\n  {{ 1 }}\n",
    "a \n {%- if true -%} \n b \u3000{{- 1 -}}\n c {%- endif %}",
    "  {%+ if true +%}\na{% endif %}\n {{+ 1 }} {% set x = 1 %}\n {% set x = 1 %} {% set x = 1 %}|",
    "a\n  {# note {{ #}\nb {#- note -#} c {# note +#}\nd",
    "a {% raw %}\n{{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "{{ '}}' }}{{ {'a': {'b': 1}}}}{% set x = '%}' %}{{ x }}{{ 5 % 3 }}{{ missing }}{{ n }}",
    "{% for x in nums %}{% if x == 1 %}one{% elif x == 2 %}two{% else %}many{% endif %}{% endfor %}",
    "{% for x in nums %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}"
    "{{ loop.length }}{{ loop.previtem }}{{ loop['nextitem'] }}{{ loop.cycle('a', 'b') }}{{ loop.depth }}{% endfor %}",
    "{% for x in nums if x > 1 %}{{ x }}{{ loop.last }}{% endfor %}{% for x in missing %}{% else %}none{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}",
    "{% for k in d %}{{ k }}{% endfor %}{% for c in 'é河' %}[{{ c }}]{% endfor %}{% for x in 1, 2 %}.{% endfor %}",
    "{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x == 3 %}{% break %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in nums %}{% break %}{% else %}else{% endfor %}",
    "{% for x in nums %}{% for y in 'ab' %}{{ loop.index }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for x in n %}{% endfor %}",
    "{% for a, b in [(1, 2, 3)] %}{% endfor %}",
    "{% set x = 0 %}{% for y in nums %}{{ x }}{% set x = y %}{{ x }}{% endfor %}{{ x }}{{ y }}",
    "{% if true %}{% set x = 1 %}{% endif %}{% set a, b = 2, 3 %}{% set s = s|trim %}{{ x, a, b, s }}",
    "{% set ns = namespace({'a': 1}, t=0) %}{% for x in nums %}{% set ns.t = ns.t + x %}{% endfor %}"
    "{% set ns.new = [] %}{{ ns.t, ns['a'], ns.new, ns.other is defined }}",
    "{% set d.b = 2 %}",
    "{% set x %} a{{ 1 }} {% endset %}{% set y | trim | upper %} b {% endset %}{{ x, y }}",
    "{% filter upper | replace('A', '-') %}a{{ s }}{% endfilter %}",
    "{% with a = 1, s = s|length %}{% set b = 2 %}{{ a, s }}{% endwith %}{{ a }}{{ b }}{{ s }}",
    "a\n{% generation %}\n{% set x = 1 %}b{{ x }}\n{% endgeneration %}\n{{ x }}",
    "{% set g = nums|select %}{{ g|first }}{{ g|list }}{{ g|list }}",
    "{% macro m(a, b=a ~ '!', c=2) %}[{{ a }} {{ b }} {{ c }}]{% endmacro %}{{ m(1) }}{{ m(1, c=3) + m() }}",
    "{% macro m(a) %}{{ varargs, kwargs }}{% endmacro %}{{ m(1, 2, 3, k=4) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}",
    "{% macro m(k) %}{{ k }}{% if k %}{{ m(k - 1) }}{% endif %}{% endmacro %}{{ m(50) }}",
    "{% macro m() %}{{ x }}{{ late }}{% set late = 0 %}{% endmacro %}{% set late = 1 %}"
    "{% for x in nums %}{{ m() }}{% endfor %}{{ late }}",
    "{% macro m() %}<{{ caller(2) }}>{% endmacro %}{% for x in nums %}{% call(k) m() %}{{ k * x }}{% endcall %}"
    "{% endfor %}",
    "{% if false %}{{ s|nothing }}{% endif %}{{ s|nothing if false }}fine",
    "{% if true %}{{ s|nothing }}{% endif %}",
    "{% if true %}",
    "{% endif %}",
    "{% for x in nums %}{% endif %}",
    "{% break %}",
    "{% do nums %}",
    "{# open",
    "{% raw %}open",
    "{{ 1",
]

# The habits of fine-tunes' templates: markers built from the role, a default system prompt, text gathered in a
# namespace, and tools printed as signatures.
EDITED_TEMPLATE = """\
{% macro type_of(spec) %}
  {% if spec.type == 'array' %}list[{{ type_of(spec['items']) }}]
  {%- else %}{{ {'string': 'str', 'integer': 'int'}.get(spec.type, 'Any') }}{% endif %}
{% endmacro %}
{% set ns = namespace(out='') %}
{% set system = messages | selectattr('role', 'in', ['system', 'developer']) | map(attribute='content') | list %}
{{ eos_token }}{{ system | join('\\n') | trim | default('Be kind.', true) }}
{% for tool in (tools or []) | map(attribute='function') %}
def {{ tool.name }}({% for name, spec in tool.parameters.properties | default({}) | dictsort %}
{{ name }}: {{ type_of(spec) }}{{ ', ' if not loop.last }}{% endfor %})
{% endfor %}
{% for message in messages if message['role'] not in ('system', 'developer') %}
  {% set words = message.get('content') or '' %}
  {% set ns.out = ns.out + '<|' + message['role'] + '|>' + (words | string).split('</think>') | last | trim %}
  {% for call in message.tool_calls | default([]) %}
    {% set ns.out = ns.out ~ call | tojson(indent=1) %}
  {% endfor %}
{% endfor %}
{% generation %}{{ ns.out }}{% endgeneration %}
"""
