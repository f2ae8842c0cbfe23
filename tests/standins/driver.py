"""The `nvidia-smi` of a stand-in's machine, as a shell script."""

SCRIPT = """\
for argument; do
    case $argument in --query-gpu=*) fields=$(echo "${{argument#*=}}" | tr , ' ');; esac
done
[ -n "$fields" ] || exec echo 'CUDA Version: {cuda}'
for index in {indexes}; do
    row=
    for field in $fields; do
        case $field in
            index) cell=$index;;
            uuid) cell=GPU-0000000$index;;
            name) cell='{name}';;
            *) cell='[N/A]';;
        esac
        row="${{row:+$row, }}$cell"
    done
    echo "$row"
done"""


def nvidia_smi(name, count, cuda):
    return SCRIPT.format(name=name, cuda=cuda, indexes=" ".join(map(str, range(count))))
