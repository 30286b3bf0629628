from django.core.files.uploadedfile import SimpleUploadedFile
from django.test.client import MULTIPART_CONTENT

from kvdash.accounts.models import Activity
from kvdash.profiles.models import HardwareProfile

PROFILES = "/api/v1/hardware-profiles"


def import_list(client, content):
    return client.post(f"{PROFILES}/import", {"file": SimpleUploadedFile("gpus.csv", content)}, MULTIPART_CONTENT)


def stored():
    return list(HardwareProfile.objects.order_by("name").values_list("name", "price_per_hour", "owned"))


def test_a_profile_is_added_replaced_and_deleted_with_each_change_logged(operator_api):
    added = operator_api.post(PROFILES, {"gpu": "l40s", "price_per_hour": 1.1, "owned": 8}).json()
    assert (added["name"], added["capability"], added["bandwidth_gb_s"]) == ("L40S", "8.9", 864)
    operator_api.put(f"{PROFILES}/{added['id']}", {"gpu": "L40S", "price_per_hour": 0.9})
    assert stored() == [("L40S", 0.9, 0)]
    assert operator_api.delete(f"{PROFILES}/{added['id']}").status_code == 204
    actions = Activity.objects.filter(kind="hardware profile").values_list("action", flat=True)
    assert list(actions) == ["deleted", "changed", "created"]


def test_a_name_is_taken_in_any_case(operator_api):
    operator_api.post(PROFILES, {"gpu": "L4", "name": "Edge"})
    assert "has this name already" in operator_api.post(PROFILES, {"gpu": "T4", "name": "EDGE"}).json()["detail"]


def test_the_form_shows_a_bad_value_at_its_field(operator):
    form = operator.post("/hardware/new", {"gpu": "L4", "memory": "-24GB"}).context["form"]
    assert "cannot be negative" in form.errors["memory"][0]
    assert not stored()


def test_choosing_another_card_takes_that_cards_figures(operator):
    operator.post("/hardware/new", {"gpu": "L4", "name": "Edge", "price_per_hour": "0,80 €"})
    address = HardwareProfile.objects.get().get_absolute_url()
    shown = {field.name: field.value() or "" for field in operator.get(address).context["form"]}
    operator.post(address, shown | {"gpu": "H100"})
    profile = HardwareProfile.objects.get()
    assert (profile.total_bytes >> 20, profile.capability, profile.price_per_hour) == (81559, "9.0", 0.8)


def test_an_import_keeps_what_the_list_does_not_give(operator_api):
    operator_api.post(PROFILES, {"gpu": "L4", "price_per_hour": 0.8, "owned": 1})
    answer = import_list(operator_api, b"gpu,count,rack\nL4,4,A\nL4,2,B\nT4,1,B\n")
    assert answer.json()["ignored_columns"] == ["rack"]
    assert stored() == [("L4", 0.8, 6), ("T4", None, 1)]


def test_importing_nvidia_smi_counts_the_cards_that_have_a_price(operator_api):
    operator_api.post(PROFILES, {"gpu": "L4", "price_per_hour": 0.8})
    import_list(operator_api, b"name, memory.total [MiB]\nNVIDIA L4, 23034 MiB\nNVIDIA L4, 23034 MiB\n")
    assert stored() == [("L4", 0.8, 2)]


def test_a_row_that_cannot_be_stored_undoes_those_before_it(operator_api):
    answer = import_list(operator_api, b"name,gpu\nEdge,L4\n" + b"x" * 101 + b",T4\n")
    assert answer.json()["detail"].startswith("Line 3: name")
    assert not stored()


def test_an_export_can_be_imported_again(operator, operator_api):
    operator.post("/hardware/import", {"text": "name;gpu;memory;price;qty\nBüro;L4;;0,8;2\nOwn;;10GB;0,125;1"})
    before = list(HardwareProfile.objects.values())
    assert len(before) == 2
    assert import_list(operator_api, operator.get("/hardware?format=csv").content).status_code == 200
    assert list(HardwareProfile.objects.values()) == before
