import pytest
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


@pytest.mark.parametrize(
    "sheet", [b"gpu,price\nL40S,0.99", b"name,price\nl40s,0.99", b"name,gpu,memory,price\nL40S,nvidia l40s,48GB,0.99"]
)
def test_an_import_changes_only_what_it_states_and_says_so(operator_api, sheet):
    operator_api.post(PROFILES, {"gpu": "L40S", "capability": "9.0", "bandwidth_gb_s": 800, "tflops": 300})
    measured = import_list(operator_api, b"NVIDIA L40S, 49140 MiB").json()
    assert measured["changes"] == ["Changed L40S: memory from 46,068 MiB to 49,140 MiB, owned from 0 to 1."]
    [before] = measured["items"]
    assert (before["capability"], before["bandwidth_gb_s"], before["tflops"]) == ("9.0", 800, 300)
    priced = import_list(operator_api, sheet).json()
    assert priced["items"] == [before | {"price_per_hour": 0.99}]
    assert priced["changes"] == ["Changed L40S: price from none to 0.99."]
    assert import_list(operator_api, sheet).json()["changes"] == []


def test_a_fleet_file_changes_only_what_it_states(operator, operator_api):
    import_list(operator_api, b"NVIDIA L40S, 49140 MiB")
    page = operator.post("/audits/import", {"text": "hardware: [{gpu: L40S, price_per_hour: 1}]"}, follow=True)
    assert "Changed L40S: price from none to 1." in page.text
    assert HardwareProfile.objects.get().total_bytes >> 20 == 49140


@pytest.mark.parametrize("heading", ["name", "gpu"])
def test_a_price_finds_its_profile_by_name(operator_api, heading):
    operator_api.post(PROFILES, {"gpu": "H100", "name": "Reserved H100", "owned": 4})
    operator_api.post(PROFILES, {"gpu": "Quadro P6000", "memory": "24GB"})
    import_list(operator_api, f"{heading},price\nreserved h100,1.99\nQuadro P6000,0.3\n".encode())
    assert stored() == [("Quadro P6000", 0.3, 0), ("Reserved H100", 1.99, 4)]


def test_another_card_under_a_name_brings_its_own_figures(operator_api):
    operator_api.post(PROFILES, {"gpu": "L4", "name": "Edge", "memory": "22000 MiB", "price_per_hour": 0.8})
    [edge] = import_list(operator_api, b"name,gpu\nEdge,H100").json()["items"]
    assert (edge["total_bytes"] >> 20, edge["capability"], edge["price_per_hour"]) == (81559, "9.0", 0.8)


def test_equal_cards_that_report_unequal_totals_count_as_the_smallest(operator):
    hosts = "".join(f"name, memory.total [MiB]\nNVIDIA A10, {mib} MiB\n" for mib in (24564, 22731, 23028))
    page = operator.post("/hardware/import", {"text": hosts}, follow=True)
    assert "from 22,731 to 24,564 MiB" in page.text
    assert list(HardwareProfile.objects.values_list("name", "total_bytes", "owned")) == [("A10", 22731 << 20, 3)]


def test_set_price_opens_the_profile_that_a_card_has(operator, operator_api):
    assert operator.get("/hardware/new?gpu=L4").context["form"]["gpu"].value() == "L4"
    added = operator_api.post(PROFILES, {"gpu": "L4"}).json()
    assert operator.get("/hardware/new?gpu=L4").url == f"/hardware/{added['id']}"


def test_a_row_that_cannot_be_stored_undoes_those_before_it(operator_api):
    answer = import_list(operator_api, b"name,gpu\nEdge,L4\n" + b"x" * 101 + b",T4\n")
    assert answer.json()["detail"].startswith("Line 3: name")
    assert not stored()


def test_an_export_can_be_imported_again(operator, operator_api):
    operator.post("/hardware/import", {"text": "name;gpu;memory;price;qty\nBüro;L4;;0,8;2\nOwn;;10GB;0,125;1"})
    for name in ("-spare", "=1+1", "'-quoted", "-", "two  spaces"):
        operator_api.post(PROFILES, {"gpu": "A10", "name": name, "memory": "24564 MiB"})
    before = list(HardwareProfile.objects.values())
    assert len(before) == 7
    assert import_list(operator_api, operator.get("/hardware?format=csv").content).status_code == 200
    assert list(HardwareProfile.objects.values()) == before
