"""The chat page's model picker."""

from playwright.sync_api import expect

from tests.support.chat_page import FRANCE, PARIS


def test_a_picked_model_is_loaded_and_stays_with_its_chat(open_tab, two_models):
    tab = open_tab(two_models)
    expect(tab["#model option"]).to_have_text(["demo", "other"])
    tab.ask("Thanks")
    tab.button("New chat").click()
    with tab.page.expect_response("**/api/generate") as load:
        tab["#model"].select_option("other")
    assert (load.value.request.post_data_json["model"], load.value.status) == ("other", 200)
    expect(tab["#activity"]).to_have_text("Ready")
    expect(tab.ask(FRANCE).locator("footer")).to_contain_text("other")
    assert [request["model"] for request in tab.chat_requests] == ["demo", "other"]
    tab.page.reload()
    expect(tab["#model"]).to_have_value("other")
    tab.button("Thanks").click()
    expect(tab["#model"]).to_have_value("demo")


def test_loading_shows_its_progress_and_its_failure(mock_models, tab):
    mock_models.holds = True
    tab["#model"].select_option("other")
    expect(tab["#activity"]).to_have_text("Loading 40%")
    expect(tab["#loading"]).to_have_js_property("value", 0.4)
    expect(tab["#engine h3:visible"]).to_contain_text(["Memory used"])
    expect(tab["#engine-note"]).to_have_text("The model is not loaded.")
    mock_models.finish_loading("too little memory")
    expect(tab["#notice"]).to_have_text("other could not be loaded: too little memory")
    expect(tab["#activity"]).to_have_text("Not loaded")
    tab.send(FRANCE)
    expect(tab[".waiting"]).to_have_text("Loading other: 40%")
    mock_models.finish_loading()
    tab.expect_texts(FRANCE, PARIS)
    expect(tab["#notice"]).to_be_hidden()
    expect(tab["#plan"]).to_be_visible()


def test_a_model_that_has_gone_and_an_empty_list_are_explained(mock_models, tab):
    expect(tab["#model"]).to_have_value("demo")
    tab.ask(FRANCE)
    del mock_models.states["demo"]
    expect(tab["#notice"]).to_have_text("The server no longer offers demo, so other will answer.")
    tab.ask("Thanks")
    assert tab.chat_requests[-1]["model"] == "other"
    mock_models.states.clear()
    expect(tab["#activity"]).to_have_text("No model to chat with")
    expect(tab["#model"]).to_be_hidden()
